//! A text's rows, each of bounded size and with its line.

use std::io::Read;

use csv::{ByteRecord, ReaderBuilder, Terminator};

const MAX_ROW_BYTES: u64 = 1 << 20;

/// Without a delimiter, a row is one cell. An error gets the line of its row.
pub(super) fn for_each(
    head: &str,
    text: impl Read,
    delimiter: Option<u8>,
    mut each: impl FnMut(u64, &ByteRecord) -> Result<(), String>,
) -> Result<(), String> {
    let end = if head.contains('\r') && !head.contains('\n') { b"\r" } else { b"\n" };
    let ending = [end[0], b' ', end[0], b' ', end[0]];
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .quoting(delimiter.is_some())
        .delimiter(delimiter.unwrap_or(0))
        .terminator(Terminator::Any(end[0]))
        .from_reader(text.chain(&ending[..]).take(0));
    let (mut row, mut line) = (ByteRecord::new(), 0);
    loop {
        reader.get_mut().set_limit(MAX_ROW_BYTES);
        let more = reader.read_byte_record(&mut row);
        let more = more.map_err(|error| format!("cannot read it after line {line}: {error}"))?;
        if reader.get_ref().limit() == 0 {
            return Err(format!(
                "the row after line {line} is over the limit of 1 MiB; is a quote left open?"
            ));
        }
        if !more {
            return Ok(());
        }
        // Such a cell has run on to the end of the text.
        if row.as_slice().ends_with(&ending) {
            return Err(format!("a quote is left open in the row after line {line}"));
        }
        line = (reader.position().line() - 1).max(line + 1);
        each(line, &row).map_err(|cause| format!("line {line}: {cause}"))?;
    }
}
