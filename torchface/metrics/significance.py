"""Whether two methods that were tested on the same splits truly differ."""

import numpy as np
from scipy.special import bdtr, stdtr


def corrected_t_test(differences: np.ndarray, test_count: float, train_count: float) -> float:
    """The two-sided p-value of Nadeau and Bengio's corrected resampled t-test, from each split's difference in rate.

    Splits of one set share their images, so the variance of their mean does not shrink as 1 / splits. The correction
    adds test_count / train_count to that factor.
    """
    splits = len(differences)
    # Splits that agree exactly show no spread, but a rate is known only to the nearest image.
    variance = 1 / (12 * test_count**2) if np.ptp(differences) < 1e-12 else differences.var(ddof=1)
    t = differences.mean() / np.sqrt((1 / splits + test_count / train_count) * variance)
    return float(2 * stdtr(splits - 1, -abs(t)))


def mcnemar_test(first: np.ndarray, second: np.ndarray) -> float:
    """The exact two-sided p-value for one test set, from whether each of two methods got each image right."""
    wins, losses = int((first & ~second).sum()), int((~first & second).sum())
    return min(1.0, float(2 * bdtr(min(wins, losses), wins + losses, 0.5)))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment of several p-values. It keeps the chance of any false finding at the level of a single test."""
    order, adjusted = p_values.argsort(), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def paired_t_test(differences: np.ndarray, test_count: float) -> float:
    """The plain paired t-test, as in most papers. It takes the splits for independent, so it is easier to pass."""
    return corrected_t_test(differences, test_count, train_count=np.inf)
