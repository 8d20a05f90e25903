//! Masks the passwords, tokens and keys in a command line, so that results can be passed on.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

const MASK: &str = "***";

/// A name with one of these anywhere is that of a secret.
const ANYWHERE: [&str; 6] =
    ["password", "passwd", "passphrase", "secret", "credential", "authorization"];
/// So is one that ends so, as `apikey` and `GITHUB_TOKEN` do.
const ENDINGS: [&str; 7] =
    ["token", "apikey", "accesskey", "privatekey", "authkey", "storepass", "keypass"];
/// And one whose last word is among these. `--key-size` and `--bypass` are not.
const LAST_WORDS: [&str; 12] = [
    "key", "pass", "pw", "pwd", "pin", "auth", "bearer", "cookie", "jwt", "psk", "passin",
    "passout",
];
/// Words at the end of a name that only say how its value is written.
const FORMS: [&str; 9] = ["hex", "base64", "b64", "value", "string", "str", "text", "data", "id"];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static WORD: LazyLock<Regex> = LazyLock::new(|| pattern("[A-Z]?[a-z]+(?:64)?|[A-Z]+(?:64)?"));
/// An argument such as `--token=a b` or `Authorization: Bearer a`, whose value is all the rest.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([\w.-]+)(=|: *)"));
/// A name within a shell command, a URL, JSON or a connection string, up to its value.
static INNER_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"([\w.-]+)\\?["']? ?(?:=|:) *|(?:^|\s)(-[\w.-]+|Bearer)\s+"#));
static INNER_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"^(?:"(?:\\.|[^"\\])*"|'[^']*'|(?:(?:Bearer|Basic|[Tt]oken) )?(?:\\.|[^\s&;'"])+)"#)
});
static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(://[^\s/:@]*:)[^\s/]+@"));

/// The command with the value of each secret replaced. Masking it again changes nothing.
pub(super) fn masked(command: &[String]) -> Vec<String> {
    let mask = |(index, argument): (usize, &String)| {
        let before = &command[..index];
        let previous = before.last().map_or("", String::as_str);
        let is_option = previous.starts_with('-') && !previous.contains(['=', ':', ' ']);
        if is_option && names_a_secret(previous) && !argument.starts_with("--") {
            MASK.to_owned()
        } else if takes_a_script(before) {
            masked_text(argument)
        } else {
            masked_argument(argument)
        }
    };
    command.iter().enumerate().map(mask).collect()
}

/// Whether the words end as `sh -c` does. A script goes on after an assignment at its start.
fn takes_a_script(words: &[String]) -> bool {
    let [.., program, option] = words else { return false };
    let name = program.rsplit('/').next().unwrap_or_default();
    SHELLS.contains(&name) && option.starts_with('-') && option.ends_with('c')
}

fn masked_argument(argument: &str) -> String {
    match ASSIGNMENT.captures(argument).filter(|start| names_a_secret(&start[1])) {
        Some(start) => format!("{}{MASK}", &start[0]),
        None => masked_text(argument),
    }
}

fn masked_text(argument: &str) -> String {
    let text = URL_PASSWORD.replace_all(argument, |url: &Captures| format!("{}{MASK}@", &url[1]));
    let mut result = String::new();
    let mut rest = &*text;
    while let Some(found) = INNER_NAME.captures(rest) {
        let name = found.get(1).or(found.get(2)).expect("one of the two forms matched");
        let value_start = found.get(0).expect("group 0 is the match").end();
        let value = INNER_VALUE.find(&rest[value_start..]);
        let is_secret = names_a_secret(name.as_str()) && !is_masked_in_json(&rest[value_start..]);
        match value.filter(|_| is_secret) {
            Some(value) => {
                result.extend([&rest[..value_start], MASK]);
                rest = &rest[value_start + value.end()..];
            }
            None => {
                result += &rest[..name.end()];
                rest = &rest[name.end()..];
            }
        }
    }
    result + rest
}

/// A mask has no quotes, so it would otherwise take the punctuation after it for its value.
fn is_masked_in_json(value: &str) -> bool {
    value.strip_prefix(MASK).is_some_and(|after| after.starts_with([',', '}', ']']))
}

fn names_a_secret(name: &str) -> bool {
    let words: Vec<_> = WORD.find_iter(name).map(|word| word.as_str().to_lowercase()).collect();
    let Some(last) = words.iter().rfind(|word| !FORMS.contains(&word.as_str())) else {
        return false;
    };
    let whole = words.concat();
    let takes_value = words[0] != "no";
    takes_value
        && (ANYWHERE.iter().any(|part| whole.contains(part))
            || ENDINGS.iter().any(|ending| last.ends_with(ending))
            || LAST_WORDS.contains(&last.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(line: &str) -> String {
        let command: Vec<_> = line.split('|').map(String::from).collect();
        let once = masked(&command);
        assert_eq!(masked(&once), once);
        once.join("|")
    }

    #[test]
    fn values_of_secrets_are_masked_in_each_spelling() {
        for (line, expected) in [
            ("a|--password=x y|-n|3", "a|--password=***|-n|3"),
            ("a|--api-key|x|in.dat", "a|--api-key|***|in.dat"),
            ("a|-token|-x|--ask-pass|--key|x", "a|-token|***|--ask-pass|--key|***"),
            (
                "env|PGPASSWORD=x|AWS_ACCESS_KEY_ID=y|a",
                "env|PGPASSWORD=***|AWS_ACCESS_KEY_ID=***|a",
            ),
            ("java|-Ddb.apiKey=x|-storepass|y", "java|-Ddb.apiKey=***|-storepass|***"),
            ("a|--key-hex|00ff|--token2=x", "a|--key-hex|***|--token2=***"),
            ("a|postgres://me:x@y@db/t", "a|postgres://me:***@db/t"),
            ("a|--url=http://h/?a=1&token=x&b=2", "a|--url=http://h/?a=1&token=***&b=2"),
            ("a|host=h;Pwd=x;db=d", "a|host=h;Pwd=***;db=d"),
            ("curl|-H|Authorization: Bearer x", "curl|-H|Authorization: ***"),
            ("a|--set=secret=x", "a|--set=secret=***"),
            (r#"a|{"user": "u", "password": "x y"}"#, r#"a|{"user": "u", "password": ***}"#),
            (r#"a|{"key":"x","n":1,"pw":"y"}"#, r#"a|{"key":***,"n":1,"pw":***}"#),
            ("a|host=h pw=***x", "a|host=h pw=***"),
            ("git|-c|db.password=x y", "git|-c|db.password=***"),
            ("sh|-c|KEY=x a -v --token 'y z' in", "sh|-c|KEY=*** a -v --token *** in"),
            ("sh|-c|a -H 'Authorization: Basic x'", "sh|-c|a -H 'Authorization: ***'"),
        ] {
            assert_eq!(mask(line), expected);
        }
    }

    #[test]
    fn other_arguments_stay() {
        for line in [
            "a|--key-size|256|--max-tokens=9|--passes|3|--monkey|m|--bypass=1",
            "a|--no-password|in.dat|password.txt|key|value",
            "./token|http://h:80/a@b|-|--|é=ü",
        ] {
            assert_eq!(mask(line), line);
        }
    }
}
