"""Holds the Keras importer to Keras itself. TensorFlow is large, so this is run by hand:

    python tests/formats/against_keras.py save FOLDER [NAME ...]   # with tensorflow and tf_keras
    python tests/formats/against_keras.py check FOLDER             # with Convlet

`save` writes seeded models from Keras 2 and 3, in both containers, with Keras's own outputs, and
some as TFLite too. `check` compares the outputs, and the steps that both formats compile to.
"""

import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

APPLICATIONS = {  # and the side of each one's input
    "MobileNet": 64,
    "MobileNetV2": 96,
    "MobileNetV3Small": 64,
    "MobileNetV3Large": 64,
    "EfficientNetB0": 65,
    "EfficientNetV2B0": 64,
    "ResNet50": 64,
    "ResNet50V2": 64,
    "DenseNet121": 64,
    "InceptionV3": 107,
    "InceptionResNetV2": 107,
    "Xception": 71,
    "VGG16": 32,
}
AS_TFLITE = ("MobileNetV2", "MobileNetV3Small", "EfficientNetB0", "ResNet50")


def application(keras, name):
    """As people fine-tune it: nested, frozen in part, behind its own preprocess_input."""
    shape, build = (APPLICATIONS[name],) * 2 + (3,), getattr(keras.applications, name)
    base = build(include_top=False, weights=None, input_shape=shape)
    x = image = keras.Input(shape)
    x = sys.modules[build.__module__].preprocess_input(x)
    x = keras.layers.GlobalAveragePooling2D()(base(x))
    model = keras.Model(image, keras.layers.Dense(7)(keras.layers.Dropout(0.2)(x)))
    level(keras, model)
    for layer in base.layers[: len(base.layers) // 2]:
        layer.trainable = False
    return model


def rare_layers(keras):
    layers = keras.layers
    image = keras.Input((30, 22, 3))
    x = layers.Resizing(24, 28)(image)
    x = layers.Normalization(mean=[120, 110, 100], variance=[3000, 3100, 3200])(x)
    x = layers.Resizing(21, 33, "nearest")(layers.CenterCrop(21, 25)(x))
    x = layers.Conv2D(8, (3, 2), dilation_rate=2, padding="same", activation=layers.LeakyReLU(0.1))(
        x
    )
    x = layers.PReLU("glorot_uniform", shared_axes=[1, 2])(layers.Cropping2D(((1, 0), (2, 3)))(x))
    x = layers.DepthwiseConv2D(2, strides=2, depth_multiplier=2, padding="same")(x)
    x = layers.BatchNormalization(scale=False)(layers.Conv2D(8, 3, groups=2)(x))
    names = ["elu", "gelu", "hard_sigmoid", "mish", "selu"]
    names += ["sigmoid", "softmax", "softplus", "swish", "tanh"]
    x = layers.Average()([layers.Activation(name)(x) for name in names])
    x = layers.LayerNormalization()(layers.ReLU(0.6, 0.1)(layers.ELU(0.5)(x - 0.3)))
    inner = keras.Input(x.shape[1:])
    twice = keras.Model(inner, layers.Conv2D(8, 3, padding="same")(inner))
    stack = keras.Sequential([layers.Conv2D(8, 1, activation="tanh")])
    x = layers.Maximum()([twice(twice(x)), stack(stack(1.0 - x))])
    x = layers.Multiply()([x, layers.GlobalMaxPooling2D()(x)])
    x = layers.AveragePooling2D(3, 2, "same")(layers.Permute((2, 1, 3))(x[:, 1:, ::-1]))
    model = keras.Model(image, layers.Dense(5)(layers.Flatten()(x)))
    level(keras, model)
    return model


def level(keras, model):
    """Seeded normalisations that fit their inputs, so that the output depends on the image."""
    kind, rng = keras.layers.BatchNormalization, np.random.default_rng(0)
    norms = [layer for layer in model._flatten_layers() if isinstance(layer, kind)]
    for norm in norms:
        norm.momentum = 0.0
        norm.beta.assign(rng.normal(0, 0.2, norm.beta.shape).astype(np.float32))
    model(images(model.input_shape[1:], 8), training=True)
    for norm in norms:  # few values make a variance too small, which magnifies rounding
        norm.moving_variance.assign(norm.moving_variance + 0.3 * np.mean(norm.moving_variance))


def images(shape, count=2):
    rng = np.random.default_rng(count)
    return np.float32(rng.uniform(0, 255, (count, *shape)) * rng.uniform(0.2, 1, (count, 1, 1, 3)))


def save(folder, *names):
    import keras as keras_3
    import tensorflow as tf
    import tf_keras as keras_2

    for name in names or ["rare", *APPLICATIONS]:
        for version, keras in ((2, keras_2), (3, keras_3)):
            keras.backend.clear_session()
            keras.utils.set_random_seed(0)
            model = rare_layers(keras) if name == "rare" else application(keras, name)
            stem = f"{folder}/{name}-keras{version}"
            np.save(f"{stem}.npy", model(images(model.input_shape[1:]), training=False))
            with suppress(TypeError):  # Keras 2 cannot put Caffe's preprocessing in this container
                model.save(f"{stem}.keras")
            model.save(f"{stem}.h5")
            if name in AS_TFLITE and version == 3:
                converted = tf.lite.TFLiteConverter.from_keras_model(model).convert()
                Path(f"{stem}.tflite").write_bytes(converted)


def steps(path):
    """The layers that a file compiles to, with their algorithms and schedules."""
    from convlet.loading.prepare import prepare

    layers = prepare(path).layers
    return Counter((each.op, each.algorithm, each.shape, each.schedule) for each in layers)


def check(folder):
    import convlet

    failed = 0
    for path in sorted(p for p in Path(folder).iterdir() if p.suffix in (".h5", ".keras")):
        model, expected = convlet.load(path), np.load(path.with_suffix(".npy"))
        largest = np.abs(expected).max()
        error = np.abs(model.run(images(model.input_shape[1:])) - expected).max() / largest
        apart = np.abs(expected[0] - expected[1]).max() / largest
        print(f"{path.name}: off by {error:.1e}, where two images differ by {apart:.1e}")
        failed += not error < 1e-4 < apart / 10
        if (converted := path.with_suffix(".tflite")).exists():
            ours, theirs = steps(path), steps(converted)
            print(
                f"  {ours.total()} layers. Only here: {ours - theirs}. In TFLite: {theirs - ours}"
            )
    sys.exit(failed)


if __name__ == "__main__":
    {"save": save, "check": check}[sys.argv[1]](*sys.argv[2:])
