"""The errors and the product's name, which every other part may import."""
