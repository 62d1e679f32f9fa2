"""Photos that wait for a label, photos that have one, and teaching from them."""
