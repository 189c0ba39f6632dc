"""From an ordered network to programs: layouts, lowering, fusion and their costs."""
