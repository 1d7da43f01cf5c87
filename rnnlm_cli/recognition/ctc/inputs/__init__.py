"""What a CTC recogniser hands over: its scores and its labels."""
