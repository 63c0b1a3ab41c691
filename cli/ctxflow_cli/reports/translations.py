"""Translates the labels of a run's report."""

from ctxflow_cli.reports.formatting import Translate

CHINESE = {
    "Graph": "依赖图",
    "Waterfall": "时间线",
    "Steps": "步骤",
    "Slots": "槽位",
    "Inputs and output": "输入与输出",
    "run": "运行",
    "user": "用户",
    "session": "会话",
    "attempt {} of {}": "第 {} 次尝试，共 {} 次",
    "a replay of {}": "{} 的回放",
    "node": "节点",
    "step": "步骤",
    "slot": "槽位",
    "status": "状态",
    "time": "耗时",
    "read": "读取",
    "terms": "条件",
    "found": "结果",
    "waited": "等待",
    "critical path": "关键路径",
    "waiting for slots": "等待槽位",
    "required": "必需",
    "optional, wait {}": "可选，最多等 {}",
    "from the cache": "来自缓存",
    "reused": "复用",
    "own words": "流程自带的文字",
    "reply": "回复",
    "reasoning": "推理过程",
    "calls": "调用",
    "arguments": "参数",
    "result": "结果",
    "value": "值",
    "output": "输出",
    "question": "提问",
    "approval": "审批",
    "answer": "回答",
    "default": "默认值",
    "A try failed:": "一次尝试失败：",
    "A check found:": "检查发现：",
    "The first {} of its messages are those of the call above.": "前 {} 条消息与上一次调用相同。",
    "no room for its {:,} tokens": "{:,} 个 token 放不下",
    "cut from {tokens_before:,} to {tokens_after:,} tokens, keeping {kept}": (
        "从 {tokens_before:,} 个 token 截到 {tokens_after:,} 个，保留 {kept}"
    ),
    "cost unknown": "费用未知",
    "{:,} tokens in": "输入 {:,} token",
    " ({:,} cached)": "（{:,} 命中缓存）",
    "{:,} out": "输出 {:,}",
    " ({:,} reasoning)": "（{:,} 用于推理）",
    "{:.0%} could have been cached, and the provider reported {:.0%}.": (
        "{:.0%} 本可命中缓存，服务商报告命中 {:.0%}。"
    ),
    "The prefix broke at {}, and {} after it.": "前缀在 {} 处中断，其后{}。",
    "{:,} repeated token came": "有 {:,} 个重复的 token",
    "{:,} repeated tokens came": "有 {:,} 个重复的 token",
    "nothing repeated came": "没有重复内容",
    "running": "运行中",
    "waiting": "等待中",
    "done": "完成",
    "filled": "已填充",
    "stale": "旧值",
    "late": "迟到",
    "dropped": "已丢弃",
    "failed": "失败",
    "skipped": "已跳过",
    "cancelled": "已取消",
    "interrupted": "已中断",
    "unfinished": "未完成",
}


def translator(language: str) -> Translate:
    """Return the function that translates English labels into `en` or `zh`."""
    known = CHINESE if language == "zh" else {}
    return lambda text: known.get(text, text)
