//! The data sets that can be downloaded by name.

pub struct PublishedDataset<'a> {
    pub name: &'a str,
    pub base_url: &'a str,
    pub file_names: &'a [&'a str],
    /// One MD5 sum per file, which is the checksum that the authors publish.
    pub checksums: &'a [&'a str],
}

const IDX_FILE_NAMES: &[&str] = &[
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
];

const DATASETS: &[PublishedDataset] = &[
    PublishedDataset {
        name: "cifar10",
        base_url: "https://www.cs.toronto.edu/~kriz",
        file_names: &["cifar-10-binary.tar.gz"],
        checksums: &["c32a1d4ab5d03f1284b67883e8d87530"],
    },
    PublishedDataset {
        name: "cifar100",
        base_url: "https://www.cs.toronto.edu/~kriz",
        file_names: &["cifar-100-binary.tar.gz"],
        checksums: &["03b5dce01913d631647c71ecec9e9cb8"],
    },
    PublishedDataset {
        name: "mnist",
        base_url: "https://ossci-datasets.s3.amazonaws.com/mnist",
        file_names: IDX_FILE_NAMES,
        checksums: &[
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ],
    },
    PublishedDataset {
        name: "fashion-mnist",
        base_url: "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        file_names: IDX_FILE_NAMES,
        checksums: &[
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ],
    },
];

/// Ignores case, hyphens and underscores: `CIFAR-10` is `cifar10`.
pub fn find_dataset(name: &str) -> Option<&'static PublishedDataset<'static>> {
    let normalise_name = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    let name = normalise_name(name);
    DATASETS.iter().find(|set| normalise_name(set.name) == name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn matches_name_variants_but_not_paths() {
        let find_name = |name| super::find_dataset(name).map(|dataset| dataset.name);
        assert_eq!(find_name("CIFAR-10"), Some("cifar10"));
        assert_eq!(find_name("cifar_100"), Some("cifar100"));
        assert_eq!(find_name("FashionMNIST"), Some("fashion-mnist"));
        assert_eq!(find_name("./mnist"), None);
    }
}
