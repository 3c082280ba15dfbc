"""What the results share: their base, the HTML page, the plots' style and marked inputs."""
