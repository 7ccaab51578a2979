# Viper turns any buffer into a pointer, which the ports' stubs cannot express. mpy-cross checks
# the types inside kernels.
from typing import Any

ptr8: Any
ptr16: Any
ptr32: Any
