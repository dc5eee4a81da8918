"""pandas, Polars and Arrow frames, through narwhals."""

from typing import Any, NoReturn

import narwhals as nw
import numpy as np

PLAIN_POLARS = {"Float64", "Float32", "Int64", "Int32", "Int16", "Int8", "UInt32", "UInt16", "UInt8"}
NARROW_ROUNDINGS = {"float16": 2.0**-11, "float32": 2.0**-24}
ENCODING_ADVICE = (
    "Encode it first: make_pipeline(make_column_transformer((OneHotEncoder(), [{column!r}]), "
    "remainder='passthrough'), model)."
)


def plain_numbers(X: Any) -> np.ndarray | None:
    """The values of a frame of NumPy's kinds of number, without the time that narwhals spends on a column."""
    if nw.dependencies.is_polars_dataframe(X):
        return X.to_numpy() if len(X) and set(map(str, set(X.dtypes))) <= PLAIN_POLARS else None
    if not nw.dependencies.is_pandas_dataframe(X):
        return None
    dtypes = set(X.dtypes)
    if X.size and all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
        return X.to_numpy(np.result_type(*dtypes))
    return None


def column_roundings(X: Any) -> np.ndarray | None:
    """The relative error that each column's own dtype allows. None unless X is a frame."""
    if nw.dependencies.is_pandas_dataframe(X) or nw.dependencies.is_polars_dataframe(X):
        dtypes: list = list(X.dtypes)
    elif (frame := as_frame(X)) is not None:
        dtypes = frame.schema.dtypes()
    else:
        return None
    roundings = {dtype: rounding_of(dtype) for dtype in set(dtypes)}
    return np.array([roundings[dtype] for dtype in dtypes])


def rounding_of(dtype: Any) -> float:
    """The relative error of a value of any library's dtype, once it is read as a float."""
    plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))  # of pandas' own dtypes
    name = plain.type.__name__ if isinstance(plain, np.dtype) else str(plain).lower()
    return NARROW_ROUNDINGS.get(name, 2.0**-53)


def is_chunked(X: Any) -> bool:
    """True for a Dask array, frame or series. Dask is not imported to find out."""
    return type(X).__module__.startswith("dask.")


def as_frame(X: Any, name: str = "X") -> nw.DataFrame | None:
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError(
            f"{name} is a lazy {type(X).__name__}, which holds no rows yet. Collect or compute it first."
        )
    return frame if isinstance(frame, nw.DataFrame) else None


def column_names(frame: Any) -> np.ndarray | None:
    """The names to hold later input to; as in scikit-learn, only strings count as names."""
    columns = frame.columns
    names = np.fromiter(columns, object) if isinstance(columns, list) else columns.to_numpy(object, copy=True)
    named = [isinstance(name, str) for name in names]
    if any(named) and not all(named):
        raise TypeError(
            "Feature names are only supported if all input features have string names, but X mixes strings "
            "with other types. Convert them with X.columns = X.columns.astype(str)."
        )
    return names if any(named) else None


def refuse_non_numbers(column: object, found: str) -> NoReturn:
    advice = ENCODING_ADVICE.format(column=column)
    raise ValueError(f"Column {column!r} of X is not numeric: {found}. {advice}")


def column_numbers(column: nw.Series) -> np.ndarray:
    """A column as float64, with NaN for every missing value."""
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        return column.cast(nw.Float64).to_numpy()
    if column.dtype.is_temporal():
        refuse_non_numbers(column.name, f"it holds {column.dtype} values")
    values, present = column.to_numpy(), ~column.is_null().to_numpy()
    if values.dtype.kind == "c":
        refuse_non_numbers(column.name, "it holds complex values")
    numbers = np.full(len(column), np.nan)
    try:
        numbers[present] = values[present]
    except (TypeError, ValueError) as error:
        refuse_non_numbers(column.name, str(error))
    return numbers


def frame_numbers(frame: nw.DataFrame) -> np.ndarray:
    """A frame as a matrix: its own memory where it is one block of numbers, else a column-major copy."""
    dtypes = set(frame.schema.dtypes())
    if len(dtypes) == 1 and next(iter(dtypes)).is_numeric():
        values = frame.to_numpy()
        if values.dtype != object:
            return values
    narrow = {nw.Float32, nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16}
    fits_float32 = nw.Float32 in dtypes and dtypes <= narrow
    values = np.empty(frame.shape, np.float32 if fits_float32 else np.float64, order="F")
    for position, column in enumerate(frame.iter_columns()):
        values[:, position] = column_numbers(column)
    return values
