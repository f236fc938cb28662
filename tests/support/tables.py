from treesmith.io import infer_table


def read_table(path, **options):
    return infer_table(path, **options).frame
