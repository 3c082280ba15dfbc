"""What a model is run on, as users have it: pictures, and files of texts."""
