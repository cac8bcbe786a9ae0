"""Steps that divide the traffic among the arms."""
