//! Reads kernels from PTX, the text that NVIDIA's driver gives as a binary.
//!
//! That driver has argument info only with an option that breaks kernels without arguments, and its
//! `clSetKernelArg` does not tell pointers apart.

use std::collections::BTreeMap;

use telecl_proto::v1::ParameterKind;

/// Each parameter's kind and size, by kernel name.
pub type Signatures = BTreeMap<String, Vec<(ParameterKind, u64)>>;

pub fn signatures(ptx: &str) -> Signatures {
    let signature = |entry: &str| {
        let (name, rest) = entry.split_once('(')?;
        let parameters =
            rest.split_once(')')?.0.split(',').filter(|declaration| !declaration.trim().is_empty());
        Some((name.trim().to_owned(), parameters.map(parameter).collect::<Option<_>>()?))
    };
    ptx.split(".entry ").skip(1).filter_map(signature).collect()
}

/// Every kernel's name, if one is so long that the driver would abort when it lists them itself.
pub fn names_if_too_long(signatures: &Signatures) -> Option<Vec<&str>> {
    signatures.keys().any(|name| name.len() > 255).then(|| signatures.keys().map(String::as_str).collect())
}

/// The kernels that may call `printf`, themselves or through a function.
pub fn printing_kernels(ptx: &str) -> Vec<&str> {
    const CALL: &str = "vprintf,";
    let entries = || ptx.split(".entry ").skip(1).filter_map(|rest| rest.split(".func ").next());
    let some_function_prints =
        entries().map(|entry| entry.matches(CALL).count()).sum::<usize>() < ptx.matches(CALL).count();
    let calls =
        |entry: &str| entry.split_whitespace().any(|word| word == "call" || word.starts_with("call."));
    let prints = |entry: &&str| entry.contains(CALL) || (some_function_prints && calls(entry));
    entries().filter(prints).filter_map(|entry| Some(entry.split_once('(')?.0.trim())).collect()
}

/// Whether it declares a variable in global memory. The compiler's own, such as `printf`'s formats, have a `$`.
pub fn has_variables(ptx: &str) -> bool {
    ptx.lines().any(|line| {
        let mut words =
            line.split_whitespace().skip_while(|word| [".visible", ".weak", ".common"].contains(word));
        words.next() == Some(".global") && words.next() == Some(".align") && !line.contains('$')
    })
}

/// Reads one declaration, such as `.param .align 4 .b8 k_param_7[24]`.
fn parameter(declaration: &str) -> Option<(ParameterKind, u64)> {
    let words: Vec<_> = declaration.split_whitespace().collect();
    let has = |word| words.contains(&word);
    let kind = if has(".texref") || has(".surfref") {
        ParameterKind::Image
    } else if has(".samplerref") {
        ParameterKind::Sampler
    } else if has(".shared") {
        ParameterKind::Local
    } else if has(".ptr") {
        ParameterKind::Pointer
    } else {
        let bits: u64 = words
            .iter()
            .find_map(|word| word.strip_prefix('.')?.strip_prefix(['u', 's', 'f', 'b'])?.parse().ok())?;
        let count = words
            .last()?
            .split_once('[')
            .map_or(Some(1), |(_, count)| count.strip_suffix(']')?.parse().ok())?;
        return Some((ParameterKind::Value, (bits / 8).checked_mul(count)?));
    };
    Some((kind, 8))
}

#[cfg(test)]
mod tests {
    use telecl_proto::v1::ParameterKind::*;

    #[test]
    fn only_the_programs_own_global_variables_count() {
        let others =
            ".global .align 1 .b8 $str[3];\n.const .align 4 .b8 table[8];\n\tld.global.u32 %r1, [%rd1];\n";
        assert!(!super::has_variables(others));
        assert!(super::has_variables(&format!("{others}.visible .global .align 4 .u32 counter;")));
    }

    #[test]
    fn a_kernel_prints_by_itself_or_through_a_function() {
        let call = |name| format!("{{\n\tcall.uni (retval0),\n\t{name}, ();\n}}\n");
        let program = |in_function| {
            let (function, caller, loud) = (call(in_function), call("f"), call("vprintf"));
            format!(
                ".entry quiet()\n{{ret;}}\n.func f()\n{function}.entry caller()\n{caller}.entry loud()\n{loud}"
            )
        };
        assert_eq!(super::printing_kernels(&program("g")), ["loud"]);
        assert_eq!(super::printing_kernels(&program("vprintf")), ["caller", "loud"]);
    }

    #[test]
    fn every_kind_of_parameter_is_read() {
        let found = super::signatures(
            ".entry none(\n\n)\n{ret;}\n.entry k(\n\t.param .u64 .ptr .global .align 4 k_param_0,
             .param .u64 .ptr .shared .align 4 k_param_1, .param .u64 k_param_2,
             .param .align 4 .b8 k_param_3[24], .param .texref k_param_4, .param .samplerref k_param_5\n)\n{",
        );
        assert_eq!(found["none"], []);
        assert_eq!(found["k"], [(Pointer, 8), (Local, 8), (Value, 8), (Value, 24), (Image, 8), (Sampler, 8)]);
    }
}
