"""The user's frozen head: finding it, calling it, checking it and measuring its reliance."""
