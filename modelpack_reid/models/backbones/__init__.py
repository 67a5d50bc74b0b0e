"""The backbones. To add one, subclass `base.Backbone` and add a `BackboneSpec` to `registry.BACKBONES`."""
