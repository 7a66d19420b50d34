//! Bytes become the text that was saved, or the import says that they may not have.

use encoding_rs::{GBK, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};

use super::{Desk, latin, past_the_sample};

const TABLE: &str = "(id LONG, n LONG, s STRING, PRIMARY KEY (id))";

impl Desk {
    async fn text_of(&self, id: u64) -> String {
        let reply = self.broker.get(&format!("/v1/tables/t/row?key={id}")).await.ok();
        reply["row"]["s"].as_str().unwrap().to_owned()
    }
}

#[tokio::test]
async fn a_guessed_encoding_is_named_with_the_text_that_it_gives() {
    let desk = Desk::with(TABLE).await;
    let western = ["£5", "5 €", "naïve", "Tromsø", "Hélène", "µg", "“it’s” – so", "café"];
    let others = [(WINDOWS_1251, "Москва"), (SHIFT_JIS, "東京都"), (GBK, "北京市")];
    for (encoding, text) in western.map(|text| (WINDOWS_1252, text)).into_iter().chain(others) {
        let ran = desk.import("t", encoding.encode(&format!("id,n,s\n1,1,{text}")).0).await;
        assert!(ran.stderr.contains(encoding.name()) && ran.stderr.contains(text), "{ran:?}");
        ran.ok();
        assert_eq!(desk.text_of(1).await, text);
    }
    let late = format!("id,n,s\n{}0,0,Köln\n", past_the_sample("1"));
    desk.pipe("import t -", latin(&late)).await.ok();
    assert_eq!(desk.text_of(0).await, "Köln");
}

#[tokio::test]
async fn a_marked_or_named_encoding_loads_without_a_warning() {
    let desk = Desk::with(TABLE).await;
    let file = "id,n,s\n1,1,Łódź\n";
    let marked = format!("\u{feff}{file}");
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(order).collect()
    };
    for (arguments, bytes) in [
        ("t", file.into()),
        ("t", marked.clone().into()),
        ("t", utf16(&marked, u16::to_le_bytes)),
        ("t", utf16(&marked, u16::to_be_bytes)),
        ("t --encoding windows-1252", marked.clone().into()),
        ("t --encoding utf-16le", utf16(file, u16::to_le_bytes)),
        ("t --encoding windows-1250", WINDOWS_1250.encode(file).0.into()),
    ] {
        desk.broker.sql("DELETE FROM t WHERE id = 1").await;
        let ran = desk.import(arguments, bytes).await;
        assert!(ran.succeeded && ran.stderr.is_empty(), "{ran:?}");
        assert_eq!(desk.text_of(1).await, "Łódź");
    }
    let unmarked = utf16("id,n,s\n1,1,a\n", u16::to_le_bytes);
    desk.import("new --create --key id", unmarked).await.fails(&["--encoding utf-16le", "Nothing"]);
}

#[tokio::test]
async fn a_broken_byte_stops_the_load_at_its_line() {
    let desk = Desk::with(TABLE).await;
    for (start, bad) in [("", &b"\xe9\n3,3,x\n"[..]), ("", b"\xc3"), ("\u{feff}", b"\xff\n")] {
        let file = [format!("{start}id,n,s\n1,1,é\n2,2,").as_bytes(), bad].concat();
        let hints = ["line 3", "--encoding", "through line 2"];
        desk.import("t --rejects bad", file).await.fails(&hints);
        assert_eq!((desk.ids().await, desk.text_of(1).await.as_str()), (vec![1], "é"));
    }
}
