//! Reads the status, the `Retry-After` and S3's details from an error response.

use std::time::{Duration, SystemTime};

use ureq::http::HeaderMap;

use crate::ErrorResponse;

pub(super) fn parse(status: u16, headers: &HeaderMap, body: &str) -> ErrorResponse {
    // S3's errors are flat XML. Only a single word is taken, since it is printed or put in a URL.
    let element = |name: &str| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let word = |text: Option<&str>| {
        let is_word = |it: &&str| it.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
        text.filter(|it| (1..64).contains(&it.len())).filter(is_word).map(String::from)
    };
    ErrorResponse {
        status,
        retry_after: retry_after(headers),
        code: word(element("Code")),
        region: word(header(headers, "x-amz-bucket-region")).or(word(element("Region"))),
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

/// Parses `Retry-After`, which is in seconds or a date. A date is compared with the response's own
/// `Date`, if it has one.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = header(headers, "Retry-After")?;
    if text.starts_with(|it: char| it.is_ascii_digit()) {
        let seconds: f64 = text.parse().ok()?;
        return Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    let date = |text| httpdate::parse_http_date(text).ok();
    let now = header(headers, "Date").and_then(date).unwrap_or_else(SystemTime::now);
    Some(date(text)?.duration_since(now).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        for (text, seconds) in [
            ("7", Some(7)),
            ("99999999999999999999999", Some(u64::MAX)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some(7)),
            ("Sunday, 06-Nov-94 08:49:37 GMT", Some(7)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
            ("-1", None),
            ("soon", None),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("Date", "Sun, 06 Nov 1994 08:49:30 GMT".parse().unwrap());
            headers.insert("Retry-After", text.parse().unwrap());
            assert_eq!(retry_after(&headers).map(|it| it.as_secs()), seconds, "{text}");
        }
    }
}
