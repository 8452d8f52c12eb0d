"""Can this model be trusted, which labels are wrong, and why did it give this answer?"""
