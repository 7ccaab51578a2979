"""Leaves: outline, teeth and species, from a scan or a photo.

`__init__.pyi` lists the API. Each name is imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
