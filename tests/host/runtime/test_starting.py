import subprocess
import sys

PROGRAM = """
import sys
from tfgraft.runtime.starting import import_tensorflow

tf = import_tensorflow()
print("keras" in sys.modules)
from tensorflow.keras.optimizers import SGD
print(tf.keras.optimizers.SGD is SGD)
"""


def test_keras_is_imported_only_once_it_is_used():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert output.split() == ["False", "True"]
