"""A LightGBM model in LightGBM's own representation, read from either format."""

from dataclasses import dataclass

from treesmith.importers.tree_lists import TreeLists
from treesmith.importers.validation import check_size, convert_field
from treesmith.model.arrays import check_model
from treesmith.model.signature import Value


@dataclass(frozen=True)
class StoredModel:
    header: dict[str, str]
    """The text format's lines above the trees, except the next two fields."""
    feature_names: list[str]
    feature_infos: list[str]
    """`[min:max]` for a number, `code:code:...` for a category, `none` for a constant."""
    pandas_categorical: list[list[Value]] | None
    """None if the file does not record whether training used pandas categories."""
    trees: TreeLists
    """The lists are named as in the text format."""
    is_from_data_file: bool = False
    """Whether LightGBM itself read the training data from a file."""

    def __post_init__(self) -> None:
        max_index = convert_field(self.header.get("max_feature_idx"), int, "max_feature_idx")
        feature_count = max_index + 1
        check_size(feature_count, self.output_count)
        check_model(
            len(self.feature_names) == len(self.feature_infos) == feature_count,
            f"feature_names or feature_infos does not have {feature_count} entries",
        )
        check_model(len(self.trees) % self.output_count == 0, "its last round is incomplete")

    @property
    def output_count(self) -> int:
        text = self.header.get("num_tree_per_iteration", self.header.get("num_class"))
        return convert_field(text, int, "num_tree_per_iteration")

    @property
    def rounds(self) -> int:
        return len(self.trees) // self.output_count
