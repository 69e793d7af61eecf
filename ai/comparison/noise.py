"""A difference in GCIPL, beside what a repeated scan would show anyway."""

# Of the annulus mean: 95% of same-session retests in 959 eyes (doi:10.1177/20552173251340957).
RETEST_UM = 1.3
