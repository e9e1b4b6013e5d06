fn main() {
    // `include_dir!` does not tell Cargo when a file is added to the directory.
    println!("cargo::rerun-if-changed=stdlib");
}
