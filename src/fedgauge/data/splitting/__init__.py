"""How rows are dealt to clients, and cut into training, validation and test rows."""
