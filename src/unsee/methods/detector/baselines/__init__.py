"""The baselines of SafeDetect's paper."""
