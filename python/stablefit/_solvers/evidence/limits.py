"""Every number that decides a verdict on a column.

tests/solvers/test_limits.py has a case for each, which goes wrong without it.
"""

# ---- For all tests

# The rate of false alarms of each significance test.
LEVEL = 1e-4
# No model is fitted with fewer rows than this for each of its terms.
ROWS_PER_TERM = 5
# A mixture of normal distributions says nothing about a column with fewer distinct values.
LEAST_VALUES = 12
# A value or a residual that is this many standard deviations out is taken for a mistake.
OUTLIER = 10
# Whole weights count rows, but only up to this multiple of their effective sample size.
MOST_COPIES = 2
# The effective sample size of the weights that a test tries, as a share of the rows.
MIN_ESS = 0.5
# A value that is this many times as common as any other stands for a missing one.
PLACEHOLDER_RATIO = 2
# Its rows are left out if their share of the rows, plus their share of the variance, is this large.
PLACEHOLDER_SHARE = 0.03

# ---- A link that differs between environments

# G: twice the gain in log-likelihood from a link for each environment, less BIC's penalty.
LEAST_EVIDENCE = 10
# The log-likelihood that dropping the columns loses may be this many times that gain.
MOST_PRICE = 10
# The signal-to-noise ratio of the link where it is weak, over that where it is strong.
MOST_STRENGTH = 0.5
# On many rows every model is rejected, so a score test tolerates this much for each row.
TOLERANCE = 0.003
# The same, for how much the environments may differ in their targets and their intercepts.
TARGET_TOLERANCE = 0.06
# Two columns are copies if, given the target, their squared correlation is above this.
COPY = 0.95

# ---- Stand-ins

# In standard errors: how large a coefficient, and its fall under central weights, must be.
SELECTION_Z = 3.0
# The share of a stand-in's coefficient that the weights may leave.
LEFT_BY_WEIGHTS = 0.8
# The share of its coefficient, and of what it explains, that the others' products may leave.
LEFT_BY_PRODUCTS = 0.25
# The correlation between what those products explain of it and of the target. The lower one is
# enough for classes, which are noisy, and for a column that follows the target only in most rows.
SIMILAR = 0.9
ROUGHLY_SIMILAR = 0.75
# The products are of at most this many columns, which give 442 terms, and on this many rows.
MOST_FACTORS = 12
MOST_PRODUCT_ROWS = 8192

# ---- Given environments

# The fall in the mean log error of the held-out environments that is worth acting on,
HELD_OUT_GAIN = 0.005
# and by how many standard errors, over the environments, the fall must exceed that.
HELD_OUT_Z = 2
# The fall that is enough, whatever its standard error, if the column's effect changes sign.
REVERSAL_GAIN = 0.02
# The fall in the worst environment's log error that is worth a mention.
WORST_GAIN = 0.1
# With more columns than this, neither weights nor sets of columns are tried: they take too long.
MOST_SEARCHED = 64

# ---- HRM

# The weight of the instability beside the pooled loss.
PENALTY = 20
# The share of the instability that may remain without the dropped columns.
INSTABILITY_LEFT = 0.25
# A column that lowers the squared error by this share is useful: it is not dropped lightly.
USEFUL = 0.02
# Two environments have the same noise if its standard deviations are within this factor.
SAME_NOISE = 1.2
# How many single columns the search starts from.
MOST_STARTS = 10

# ---- Leaks

# The R² of a leak, and the partial R² of each column in a leak of several.
LEAK = 0.97
# The R² that is enough if a class lies wholly within a range of the column's values.
ONE_SIDED_LEAK = 0.8
# The R² of a linear formula for the target.
FORMULA = 0.999
# How many rows every column is screened on.
SCREEN_ROWS = 512
