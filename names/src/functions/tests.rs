use super::*;

#[test]
fn a_function_is_found_as_its_source_spells_it() {
    for (wanted, symbol, expected) in [
        ("solve", "solve", true),
        ("solve", "solve.constprop.0.isra.0", true),
        ("solve", "solve.cold", false),
        ("solve", "solve@plt", false),
        ("solve", "solve._omp_fn.0", false),
        ("solve._omp_fn.0", "solve._omp_fn.0", true),
        ("solve", "resolve", false),
        ("Solve", "solve_", true),
        ("solve", "__mesh_MOD_solve", true),
        ("mesh::solve", "__mesh_MOD_solve", true),
        ("solve", "_ZN4Mesh5solveEi", true),
        ("Mesh::solve", "_ZNK4Mesh5solveEi", true),
        ("Mesh::solve(int)", "_ZN4Mesh5solveEi", true),
        ("Mesh::solve(int)", "_ZN4Mesh5solveEd", false),
        ("solve", "_Z5solveIdEvT_", true),
        ("solve", "_ZN4Mesh7resolveEi", false),
        ("solve", "_ZN4mesh5solve17h0123456789abcdefE", true),
        ("Solve", "solve", false),
        ("_ZN4Mesh5solveEi", "_ZN4Mesh5solveEi.isra.0", true),
        ("_ZN4Mesh5solveEi", "_ZN4Mesh5solveEd", false),
        ("solve(int) [clone .cold]", "_Z5solvei", true),
        ("solve(int) [clone ._omp_fn.0]", "_Z5solvei._omp_fn.0", true),
        ("solve", "_Z5solvei._omp_fn.0", false),
        ("solve<double>", "_Z5solveIdEvT_", true),
        ("solve<float>", "_Z5solveIdEvT_", false),
        ("solve<long unsigned int>", "_Z5solveImEvT_", true),
        ("solve<3>", "_Z5solveILm3EEvv", true),
        ("solve<(unsigned long)3>()", "_Z5solveILm3EEvv", true),
        ("solve<4>", "_Z5solveILm3EEvv", false),
        ("solve(const std::vector<double> &)", "_Z5solveRKSt6vectorIdSaIdEE", true),
        ("solve(std::vector<double>&)", "_Z5solveRKSt6vectorIdSaIdEE", false),
        ("solve", "_ZN12_GLOBAL__N_15solveB5cxx11Ev", true),
        ("Grid::operator()", "_ZN4GridclEi", true),
        ("Grid::operator <", "_ZNK4GridltERKS_", true),
        ("operator<", "_ZN4GridlsEi", false),
        ("Grid::~Grid", "_ZN4GridD2Ev", true),
        ("Grid::Grid", "_ZN4GridD2Ev", false),
        ("main", "_ZZ4mainENKUliE_clEi", false),
        ("scale", "_RINvCs1_4vecs5scaledEB2_", true),
        ("vecs::scale::<f64>", "_RINvCs1_4vecs5scaledEB2_", true),
        ("scale<T>", "_RINvCs1_4vecs5scaledEB2_", true),
        ("scale::<f32>", "_RINvCs1_4vecs5scaledEB2_", false),
        ("scale::<f64>", "_ZN4vecs5scale17h0123456789abcdefE", true),
        ("MESH::Solve", "__mesh_MOD_solve", true),
        ("other::solve", "__mesh_MOD_solve", false),
        ("Solve", "__mesh_MOD_solve.constprop.0", true),
        ("SOLVE", "solve_.isra.0", true),
        ("Inner", "inner.3", true),
        ("solve::inner", "inner.3", true),
        ("solve._omp_fn.0", "solve_._omp_fn.0", true),
        ("solve", "solve_._omp_fn.0", false),
        ("Inner", "_QMmeshFsolvePinner", true),
        ("Fill", "main.(*Grid).Fill", true),
        ("Grid.Fill", "main.(*Grid).Fill", true),
        ("(*Grid).Fill", "main.(*Grid).Fill", true),
        ("Mesh.Fill", "main.(*Grid).Fill", false),
        ("Fill", "main.(*Grid).Fill.func1", false),
        ("Scale[float64]", "main.Scale[go.shape.float64_0]", true),
        ("Box.Set", "example.com/box.(*Box[...]).Set", true),
    ] {
        assert_eq!(FunctionSearch::new(wanted).matches(symbol), expected, "{wanted} {symbol}");
    }
}

#[test]
fn an_unknown_name_gets_the_nearest_first() {
    let mut search = FunctionSearch::new("mutliply");
    assert!(
        !["main", "multiple_of", "_ZN3mat8multiplyEv", "qsort"]
            .iter()
            .any(|name| search.matches(name))
    );
    assert!(search.complaint().unwrap().contains("are mat::multiply, multiple_of;"));
    assert!(search.matches("mutliply") && search.complaint().is_none());
}

#[test]
fn a_rust_method_is_found_by_its_type_or_its_trait() {
    for full in [
        "<app::Grid<f64> as app::Fill>::fill",
        "<app::Grid<T> as app::Fill>::fill",
        "app::<impl app::Fill for app::Grid<T>>::fill",
    ] {
        let means = |wanted| FunctionName::new(wanted).means(&FunctionName::new(full));
        for wanted in ["Grid::fill", "Grid::<f64>::fill", "Fill::fill", "<Grid as Fill>::fill"] {
            assert!(means(wanted), "{wanted} {full}");
        }
        assert!(!means("Mesh::fill") && !means("<Grid as Clear>::fill"), "{full}");
    }
}

#[test]
fn a_shortened_name_keeps_the_own_name_and_still_means_the_function() {
    for (full, short) in [
        ("Model<std::map<std::string, double> >::step", "Model<std::map<...> >::step"),
        ("Model<a_long_name_of_a_plain_type>::step", "Model<...>::step"),
        ("outermost::outer::middle::inner::step", "...::outer::middle::inner::step"),
        ("a::a_function_with_a_very_long_name<char>", "...::a_function_with_a_very_long_name<...>"),
        ("Grid<a_long_name_of_a_plain_type>::operator<", "Grid<...>::operator<"),
        ("run(Grid&, double, double)::{lambda()#1}::go", "run(...)::{lambda()#1}::go"),
        ("<a::Grid<a::b::c::Cell> as a::Fill>::fill", "<a::Grid<...> as a::Fill>::fill"),
        ("vecs::scale::<a::long::path::to::a::Type>", "vecs::scale::<...>"),
        ("example.com/some/long/path.(*Grid).Fill", ".../some/long/path.(*Grid).Fill"),
    ] {
        let full = FunctionName::new(full);
        assert_eq!(full.shortened(32), short);
        assert!(FunctionName::new(short).means(&full), "{short}");
    }
}

#[test]
fn any_text_is_a_name() {
    let words = ["<", ">", "(", ")", "[", "::", ".", "...", ",", " ", "é", "operator", "a", "as"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut text = || (0..8).map(|_| *random.choice(&words).unwrap()).collect::<String>();
        let (text, other) = (text(), text());
        let name = FunctionName::new(&text);
        name.means(&FunctionName::new(&other));
        assert!(text.starts_with(name.without_parameters()));
        assert!(name.shortened(2).chars().count() <= 9, "{text}");
    }
}
