"""The limits that docs/inputs.md states. All lie well above real use."""

LINE_BYTES = 16 << 20
DOCUMENT_BYTES = 1 << 30
HEADER_BYTES = 100 << 20  # of a safetensors file, as in its specification
WORKBOOK_BYTES = 500 << 20  # unpacked
WORKBOOK_CELLS = 20_000_000
NESTING = 32
COLUMNS = 500_000
ROW_VALUES = 5_000_000  # the classes of one row, or a row that must be seen whole
BROADCAST_VALUES = 10_000_000
DISTINCT_NAMES = 1_000_000  # classes or groups
SAMPLE_VALUES = 250_000_000  # of dice and ctc, which hold a sample in memory
PICKLE_BYTES = 256 << 20  # what a PyTorch file holds beside its tensors
PICKLE_OBJECTS = 5_000_000
RERUN_SECONDS = 6  # for working out fixes, and again for --expect
