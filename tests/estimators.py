import fastml

ESTIMATORS = [name for name in fastml.__all__ if isinstance(getattr(fastml, name), type)]
