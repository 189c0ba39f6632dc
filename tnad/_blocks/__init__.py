"""Block-sparse arrays: their charges and layouts, and the programs that contract them."""
