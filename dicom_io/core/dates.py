"""The spellings of a date that are not ambiguous, in a header or in a filter."""

import re

YEAR_FIRST = re.compile(r"(\d{4})(\d\d)(\d\d)|(\d{4})[./-](\d\d?)[./-](\d\d?)")
