"""Top lists: learning them from clicks, and what any model needs to give them."""
