"""Word suggestions. keyboard.py tells the whole story."""
