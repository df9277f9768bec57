//! Looks in OpenCL C for a program-scope variable that kernels can write. It expands no macros, so it is only asked
//! where the driver's own answer is known to be unreliable.

/// Splits a text into words and single marks, without comments, literals and preprocessor lines.
fn tokens(text: &str) -> Vec<&str> {
    let (mut rest, mut tokens) = (text, Vec::new());
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    // The length up to and including the first `end` that no backslash comes before.
    let until = |text: &str, end: char| {
        let mut is_escaped = false;
        let is_end = |&(_, c): &(usize, char)| {
            let was_escaped = is_escaped;
            is_escaped = !was_escaped && c == '\\';
            !was_escaped && c == end
        };
        text.char_indices()
            .skip(1)
            .filter(|&(_, c)| c != '\r')
            .find(is_end)
            .map_or(text.len(), |(at, _)| at + 1)
    };
    while let Some(first) = rest.chars().next() {
        let (len, is_token) = match first {
            '/' if rest.starts_with("/*") => (rest[2..].find("*/").map_or(rest.len(), |at| at + 4), false),
            '/' if rest.starts_with("//") => (until(rest, '\n'), false),
            '#' => (until(rest, '\n'), false),
            '"' | '\'' => (until(rest, first), false),
            _ if is_word(first) => (rest.find(|c| !is_word(c)).unwrap_or(rest.len()), true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        tokens.extend(is_token.then(|| &rest[..len]));
        rest = &rest[len..];
    }
    tokens
}

/// Whether these tokens, which end before a `;` or a `=`, declare something that can be written.
fn is_variable(declaration: &[&str]) -> bool {
    // What comes before the last `*` describes what a pointer points to.
    let own = declaration.rsplit(|&token| token == "*").next().unwrap_or_default();
    let is_tag = matches!(declaration, ["struct" | "union" | "enum", _] | [.., "{}"]);
    let is_constant =
        own.iter().any(|token| ["constant", "__constant", "const", "sampler_t"].contains(token));
    declaration.len() > 1
        && !is_tag
        && !is_constant
        && !declaration.iter().any(|it| ["typedef", "()"].contains(it))
}

pub fn declares_any(source: &str) -> bool {
    let (tokens, mut depth) = (tokens(source), 0usize);
    // The present declaration at file scope, with each bracketed group as one token.
    let (mut declaration, mut is_initialiser) = (Vec::new(), false);
    for (index, &token) in tokens.iter().enumerate() {
        match token {
            "(" | "{" | "[" => depth += 1,
            ")" | "}" | "]" => {
                depth = depth.saturating_sub(1);
                match (depth, token, declaration.last()) {
                    (1.., ..) | (_, "]", _) => {}
                    (_, ")", Some(&"__attribute__")) => _ = declaration.pop(),
                    (_, ")", _) => declaration.push("()"),
                    // This is the end of a function.
                    (_, _, Some(&"()")) if !is_initialiser => declaration.clear(),
                    _ => declaration.push("{}"),
                }
            }
            "static" if depth > 0 => {
                if is_variable(tokens[index..].split(|it| [";", "="].contains(it)).next().unwrap_or_default())
                {
                    return true;
                }
            }
            _ if depth > 0 => {}
            ";" | "=" if !is_initialiser && is_variable(&declaration) => return true,
            "=" => is_initialiser = true,
            ";" => (declaration, is_initialiser) = (Vec::new(), false),
            _ => declaration.push(token),
        }
    }
    false
}

#[cfg(test)]
mod tests {
    const OTHERS: &str = "#define X global int n; \\\n int m;\n// int a;\n/* int b; */
        typedef struct { int v; } Box; struct Tag { int v; }; struct Tag; enum { ONE = 1 };
        constant int table[2] = {1, 2}; __constant float4 up = (float4)(0, 1, 0, 0); const sampler_t s = 0;
        static int helper(global int *p);
        __attribute__((reqd_work_group_size(1, 1, 1))) kernel void k(global int *v) {
            static constant int c = 1; int own = ';'; printf(\"static int s;\"); }\n";

    #[test]
    fn only_a_variable_that_can_be_written_counts() {
        assert!(!super::declares_any(OTHERS));
        for variable in [
            "global int n = 0;",
            "int n;",
            "global float sums[4] __attribute__((aligned(16)));",
            "struct { int v; } state;",
            "constant int *global cursor;",
            "void f(void) { static global int n = 1; }",
        ] {
            assert!(super::declares_any(&format!("{OTHERS}{variable}")), "{variable}");
        }
    }
}
