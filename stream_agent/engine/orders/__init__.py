"""What an operator has overruled."""
