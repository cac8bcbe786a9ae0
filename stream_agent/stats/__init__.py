"""The statistics that the policies, the engine and the offline commands share."""
