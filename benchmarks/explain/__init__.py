"""`explain_model` and ``skanycbm explain``, from end to end."""
