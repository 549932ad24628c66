//! The numbers of lists and clauses.

const KANJI: [char; 10] = ['〇', '一', '二', '三', '四', '五', '六', '七', '八', '九'];
const AIUEO: &str = "アイウエオカキクケコサシスセソタチツテトナニヌネノハヒフヘホマミムメモヤユヨラリルレロワヲン";
const IROHA: &str = "イロハニホヘトチリヌルヲワカヨタレソツネナラムウヰノオクヤマケフコエテアサキユメミシヱヒモセスン";

/// `number` in a format that has Word's name. Any other format gives digits.
pub fn spell(number: i64, format: &str) -> String {
    let Ok(count @ 1..4000) = usize::try_from(number) else { return number.to_string() };
    let digits = |digit: &dyn Fn(u8) -> char| count.to_string().bytes().map(|byte| digit(byte - b'0')).collect();
    let cycled = |letters: &str| String::from_iter(letters.chars().cycle().nth(count - 1));
    match format {
        "decimalZero" => format!("{count:02}"),
        "lowerLetter" => cycled("abcdefghijklmnopqrstuvwxyz").repeat(count.div_ceil(26)),
        "upperLetter" => spell(number, "lowerLetter").to_uppercase(),
        "upperRoman" => roman(count),
        "lowerRoman" => roman(count).to_lowercase(),
        "decimalFullWidth" | "decimalFullWidth2" => {
            digits(&|it| char::from_u32('０' as u32 + u32::from(it)).unwrap_or('０'))
        }
        "decimalEnclosedCircle" if count <= 20 => ('①'..).skip(count - 1).take(1).collect(),
        "ideographDigital" => digits(&|it| KANJI[usize::from(it)]),
        "japaneseCounting" | "chineseCounting" | "chineseCountingThousand" | "taiwaneseCountingThousand" => {
            counted(count)
        }
        "ideographTraditional" => cycled("甲乙丙丁戊己庚辛壬癸"),
        "aiueo" | "aiueoFullWidth" => cycled(AIUEO),
        "iroha" | "irohaFullWidth" => cycled(IROHA),
        _ => count.to_string(),
    }
}

fn roman(count: usize) -> String {
    let places = [(1000, "M??"), (100, "CDM"), (10, "XLC"), (1, "IVX")];
    const DIGITS: [&[usize]; 10] =
        [&[], &[0], &[0, 0], &[0, 0, 0], &[0, 1], &[1], &[1, 0], &[1, 0, 0], &[1, 0, 0, 0], &[0, 2]];
    places.iter().flat_map(|&(unit, letters)| DIGITS[count / unit % 10].iter().map(move |&i| &letters[i..=i])).collect()
}

fn counted(count: usize) -> String {
    let places = [(1000, Some('千')), (100, Some('百')), (10, Some('十')), (1, None)];
    let place = |&(unit, name): &(usize, Option<char>)| match count / unit % 10 {
        0 => [None, None],
        1 if name.is_some() => [None, name],
        digit => [Some(KANJI[digit]), name],
    };
    places.iter().flat_map(place).flatten().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_spelled_as_word_does() {
        let formats =
            ["upperRoman", "lowerLetter", "japaneseCounting", "decimalFullWidth", "decimalEnclosedCircle", "iroha"];
        assert_eq!(formats.map(|it| super::spell(14, it)), ["XIV", "n", "十四", "１４", "⑭", "カ"]);
        assert_eq!(formats.map(|it| super::spell(29, it)), ["XXIX", "cc", "二十九", "２９", "29", "ヤ"]);
    }
}
