from sklearn_pear._teaching._own import correct_to_quantile, warn_if_no_mean

__all__ = ["correct_to_quantile", "warn_if_no_mean"]
