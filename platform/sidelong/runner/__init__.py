"""Running trials: the driver, Ray Tune, and the stage loop on a worker."""
