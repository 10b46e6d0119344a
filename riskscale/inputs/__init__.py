"""What an input must hold, and the one door through which every command opens it."""
