"""Reads tables and logs as people, spreadsheets and warehouses write them."""
