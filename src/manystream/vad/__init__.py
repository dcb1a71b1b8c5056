"""Find the speech in audio.

The public names are those in `__init__.pyi`. The modules of this package are not public.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
