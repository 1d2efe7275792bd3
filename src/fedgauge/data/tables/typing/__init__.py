"""Step 2: cells become columns of numbers, dates or categories, and are screened."""
