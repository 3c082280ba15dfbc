"""What several folders share: data, models, baselines, options, timing and reports. No scripts."""
