use brixbench_deploy::metrics::Scrape;

#[test]
fn series_are_summed_within_an_engine_and_the_rest_is_skipped() {
    let scrape = Scrape::parse(
        "# HELP hits_total {not a sample} 9\n\
         hits_total{engine=\"0\",reason=\"a}\"} 1\n\
         hits_total{reason=\"b\",engine=\"0\"} 2e1 1700000000\n\
         hits_total{engine=\"1\"} NaN\n\
         plain 3\n\
         <html>not metrics</html>",
    );
    assert_eq!(format!("{:?}", scrape.0), r#"{"": {"plain": 3.0}, "0": {"hits": 21.0}}"#);
}
