"""Person detectors with a common interface and a common score scale. `factory` creates them."""
