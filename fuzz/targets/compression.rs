//! The four content encodings, whole and in chunks.

#![no_main]

use libfuzzer_sys::fuzz_target;
use toolgate_core::compression::Encoding;

const LIMIT: usize = 1 << 16;

fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, body)) = bytes.split_first() else { return };
    let encodings = [Encoding::Gzip, Encoding::Deflate, Encoding::Brotli, Encoding::Zstd];
    let (encoding, chunk) = (encodings[usize::from(choice % 4)], usize::from(choice / 4) + 1);
    assert_eq!(encoding.decode(encoding.encode(body.into()), LIMIT).as_deref(), Ok(body));

    let whole = encoding.decode(body.into(), LIMIT);
    assert!(whole.as_ref().map_or(0, Vec::len) <= LIMIT);
    if let Some(mut decoder) = encoding.decoder(LIMIT) {
        let parts: Result<Vec<_>, _> =
            body.chunks(chunk).map(|it| decoder.push(it.into())).collect();
        assert!(whole.is_err() || parts.map(|it| it.concat()) == whole);
    }
});
