//! The rows of a CSV or JSON Lines file, as spreadsheets and programs save them.

use std::borrow::Cow;

use csv::StringRecord;
use serde_json::{Map, Value};

use super::Items;
use super::row::{self, Row};
use crate::json;

/// A comma is often part of a value, so it is the last choice among delimiters that fit equally well.
const DELIMITERS: [u8; 3] = *b",;\t";
/// How many rows decide the delimiter and the header.
const SAMPLE: usize = 50;
/// How many rows a title may have.
const TITLE_ROWS: usize = 10;
/// The row that is put after the file's last. A quote that is never closed swallows it.
const END: &str = "\u{3}";

type Rows<'t> = Result<Vec<Cow<'t, str>>, String>;

pub fn jsonl_rows<'t>(text: &'t str, needed: &[String]) -> Rows<'t> {
    let mut rows = Vec::new();
    for (line, number) in text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty()) {
        let Some(row) = Row::parse(line) else {
            let why = json::fields(line).err().map(|error| json::describe(&error)).unwrap_or_default();
            return Err(format!("line {number} is not one JSON object: {why}"));
        };
        let checked = needed.iter().try_for_each(|field| row.get(field).map(drop));
        checked.and_then(|()| add(&mut rows, line.into())).map_err(|why| format!("line {number}: {why}"))?;
    }
    Ok(rows)
}

fn add<'t>(rows: &mut Vec<Cow<'t, str>>, row: Cow<'t, str>) -> Result<(), String> {
    Items::check_item(&row)?;
    rows.push(row);
    Items::check_count(rows.len() as u64)
}

/// The records that have anything in them, and then [`END`].
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let ended = std::io::Read::chain(text.as_bytes(), std::io::Cursor::new(format!("\n{END}")));
    let reader = csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(ended);
    let all = reader.into_records().map(|record| record.expect("the text is UTF-8, and in memory"));
    all.filter(|record| filled_width(record) > 0)
}

fn is_end(record: &StringRecord) -> bool {
    record.iter().eq([END])
}

/// The number of cells up to the last that has anything in it.
fn filled_width(record: &StringRecord) -> usize {
    record.len() - record.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

/// In a sentence, a space follows the comma or semicolon.
fn is_prose(record: &StringRecord) -> bool {
    record.iter().skip(1).all(|cell| cell.starts_with(' '))
}

/// One way to read the file.
struct Reading {
    delimiter: u8,
    /// The header's position among the records.
    header_at: usize,
    has_needed_fields: bool,
    /// How many of the first rows are as wide as a header of several columns.
    rows_that_fit: usize,
}

impl Reading {
    fn with(text: &str, delimiter: u8, needed: &[String]) -> Self {
        let sample: Vec<_> = records(text, delimiter).take(SAMPLE).filter(|record| !is_end(record)).collect();
        let has_needed = |record: &StringRecord| needed.iter().all(|field| row::position(field, record.iter()).is_ok());
        // A title has only its first cell filled.
        let first_wide = sample.iter().take(TITLE_ROWS + 1).position(|record| filled_width(record) > 1);
        // A named field also finds a header below a title that has several, if it is wider than that.
        let may_be_header = |&at: &usize| {
            first_wide.is_none_or(|wide| at < wide)
                || sample[..at].iter().all(|above| filled_width(above) < filled_width(&sample[at]))
        };
        let others = (0..sample.len().min(TITLE_ROWS + 1)).filter(may_be_header);
        let named = first_wide.into_iter().chain(others).find(|&at| !needed.is_empty() && has_needed(&sample[at]));
        let rows_that_fit = |at: usize| {
            let width = sample.get(at).map_or(0, StringRecord::len);
            sample.iter().skip(at).filter(|record| record.len() == width && width > 1).count()
        };
        // A spreadsheet pads a title to the table's width. A bare one could also be the start of a single column.
        let is_below_title = |&at: &usize| {
            let is_padded = sample[..at].iter().all(|title| title.len() > 1 || title[0].starts_with("sep="));
            let is_table = rows_that_fit(at) == sample.len() - at && rows_that_fit(at) > at && !is_prose(&sample[at]);
            let is_data = at > 0 && sample[at][0].trim().parse::<f64>().is_ok();
            (is_padded || is_table) && !is_data
        };
        let header_at = named.or(first_wide.filter(is_below_title)).unwrap_or(0);
        let rows_that_fit = rows_that_fit(header_at);
        Self { delimiter, header_at, has_needed_fields: named.is_some(), rows_that_fit }
    }

    fn best(text: &str, needed: &[String]) -> Self {
        // Excel reads and writes a first line such as `sep=;`, which then counts as a title.
        let stated = text.strip_prefix("sep=").and_then(|rest| rest.bytes().next()).filter(u8::is_ascii);
        let delimiters = stated.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
        let readings = delimiters.iter().rev().map(|&delimiter| Self::with(text, delimiter, needed));
        // A file of one column is read with commas, so that a stray one is noticed.
        let merit = |reading: &Self| {
            (reading.has_needed_fields, reading.rows_that_fit, reading.rows_that_fit > 0 && reading.delimiter != b',')
        };
        readings.max_by_key(merit).expect("there is a delimiter")
    }
}

fn field_names(header: &StringRecord) -> Result<Vec<String>, String> {
    let mut names: Vec<String> = Vec::new();
    let mut seen = foldhash::HashSet::default();
    for (cell, number) in header.iter().map(str::trim).zip(1..=filled_width(header)) {
        let name = if cell.is_empty() { format!("column{number}") } else { cell.into() };
        if !seen.insert(name.clone()) {
            return Err(format!("the header has two columns named {name:.40?}"));
        }
        names.push(name);
    }
    Ok(names)
}

pub fn csv_rows(text: &str, needed: &[String]) -> Rows<'static> {
    // A line end inside a cell reads the same however the file was saved.
    let text = text.replace("\r\n", "\n");
    let Reading { delimiter, header_at, .. } = Reading::best(&text, needed);
    let mut records = records(&text, delimiter).skip(header_at).peekable();
    let header = records.next().filter(|header| !is_end(header)).ok_or("it has no header")?;
    let names = field_names(&header)?;
    needed.iter().try_for_each(|field| row::position(field, names.iter().map(String::as_str)).map(drop))?;
    let line_of = |record: &StringRecord| record.position().map_or(0, csv::Position::line);
    let is_spaced = header.len() > 1 && is_prose(&header);
    let mut last_line = line_of(&header);
    let mut rows = Vec::new();
    while let Some(record) = records.next() {
        last_line = line_of(&record);
        if records.peek().is_none() {
            if is_end(&record) {
                return Ok(rows);
            }
            break;
        }
        if (names.len() + 1..=header.len()).contains(&filled_width(&record)) {
            return Err(format!(
                "line {last_line} fills a column that has no name in line {}; name it, or remove that line if it is no header",
                line_of(&header)
            ));
        } else if filled_width(&record) > names.len() {
            return Err(format!(
                "line {last_line} has {} cells, and the header has {}; a cell with {:?} in it needs quotes",
                filled_width(&record),
                names.len(),
                char::from(delimiter)
            ));
        }
        let cells = record.iter().map(|cell| cell.strip_prefix(' ').filter(|_| is_spaced).unwrap_or(cell));
        let cells = cells.chain(std::iter::repeat("")).map(Value::from);
        let row: Map<String, Value> = names.iter().cloned().zip(cells).collect();
        add(&mut rows, json::to_string(&row).into()).map_err(|why| format!("line {last_line}: {why}"))?;
    }
    Err(format!("line {last_line} opens a quote that is never closed"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, needed: &[&str]) -> Result<String, String> {
        csv_rows(text, &needed.iter().map(ToString::to_string).collect::<Vec<_>>()).map(|rows| rows.join("\n"))
    }

    #[test]
    fn a_spreadsheets_csv_reads_like_a_clean_one() {
        let clean = read("name,size\na,\"1,5\"\n\"b\nc\",2\n", &[]).unwrap();
        assert_eq!(clean, "{\"name\":\"a\",\"size\":\"1,5\"}\n{\"name\":\"b\\nc\",\"size\":\"2\"}");
        let saved = [
            "name;size\r\na;1,5\r\n\"b\r\nc\";2",
            "name\tsize\na\t1,5\n\n\t\n\"b\nc\"\t2\n",
            "Sizes, by name;;\n;;\n name ;size;\na;1,5;\n\"b\nc\";2;\n;;\n",
            "sep=;\nname;size\na;1,5\n\"b\nc\";2\n",
            "Report\nMarch\nname,size\na,\"1,5\"\n\"b\nc\",2\n",
        ];
        for text in saved {
            for needed in [&[][..], &["name"], &["Size", "NAME"]] {
                assert_eq!(read(text, needed).unwrap(), clean, "{text:?} with {needed:?}");
            }
        }
    }

    #[test]
    fn one_column_keeps_its_semicolons() {
        assert_eq!(read("text\na; b\nc; d\n", &["text"]).unwrap(), "{\"text\":\"a; b\"}\n{\"text\":\"c; d\"}");
        assert_eq!(read("text\na\nc; d\ne\n", &[]).unwrap().lines().count(), 3);
    }

    #[test]
    fn no_row_is_taken_for_the_header() {
        for text in ["text\na\nb\nc; d\ne; f\n", "text\na\nb\nc\nd\te\n"] {
            assert_eq!(read(text, &[]).unwrap().matches("\"text\"").count(), 4, "{text:?}");
        }
        assert!(read("text\nhello, world\nfoo, bar\n", &[]).unwrap_err().contains("needs quotes"));
        assert!(read("shot;;\n010;a;b\n020;c;d\n", &[]).unwrap_err().contains("no name in line 1"));
        assert_eq!(read("Shots;March;\nshot;a;b\n1;2;3\n", &["shot"]), read("shot, a, b\n1, 2, 3\n", &[]));
        assert!(read("file,kind\na.png,image\nb.png,image\n", &["image"]).is_err());
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        let faulty = [
            ("a,b\n1,2\n3,4,5\n", "line 3 has 3 cells"),
            ("a,b\n1,\"2\n3,4\n", "line 2 opens a quote"),
            ("a,a\n1,2\n", "two columns"),
            ("\n\n", "no header"),
            ("aa,b\n1,2\n", "did you mean \"aa\""),
        ];
        for (text, cause) in faulty {
            assert!(read(text, &["a"]).unwrap_err().contains(cause), "{text:?}");
        }
        assert!(jsonl_rows("{\"a\":1}\n\n{\"b\":1}", &["a".into()]).unwrap_err().starts_with("line 3"));
    }
}
