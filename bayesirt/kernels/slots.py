"""Where the likelihood kernels find their constants, and how their two tables are laid out."""

# Parts of the packed arrays. A sparse matrix takes three, and so does a `Sums`.
SHAPE, GRID, OFFSET, CATEGORIES, ROW_STARTS, ROW_SCORES = range(6)
UNIT_PATTERN, UNIT_CELL, UNIT_COUNT, UNIT_TOTAL, CELL_CORRECT = range(6, 11)
TO_NATURAL, TO_TABLES, PATTERNS, CORRECT = 11, 14, 17, 20
RESPONSE_STARTS, RESPONSE_CELL, RUNS, PATTERN_UNITS = range(23, 27)

# Entries of SHAPE.
FAMILY, N_CLASSES, N_ITEM_COLUMNS, N_ITEM_CELLS, N_PERSON_CELLS, SHORTCUT, INTERPOLATE = range(7)
NO_SHORTCUT, RAW_SCORE, WEIGHTED_SCORE = range(3)

# The item table is [class, column, cell]. The family's extras follow these columns.
LOG_SLOPE, SHIFT, EASINESS, EXTRAS = range(4)
# The person table is [class, column, cell]. With explicit persons the last column is their own effect.
MEAN, LOG_SD, MEMBERSHIP = range(3)
OWN_EFFECT = MEMBERSHIP
