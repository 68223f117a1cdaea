"""What a replica does with nobody asking."""
