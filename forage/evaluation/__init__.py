"""A map against labels, or one set of labels against another."""
