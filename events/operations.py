"""The one table of requests: what answers each, over NATS as over HTTP."""

from . import commands, queries, replies
from .commands import Command
from .queries import Query
from .replies import Reply

REPLIES: dict[type[Command | Query], type[Reply]] = {
    **dict.fromkeys(commands.COMMANDS.values(), replies.LoopDone),
    commands.Define: replies.DefinitionDone,
    commands.PublishCatalog: replies.CatalogDone,
    commands.TurnRenew: replies.TurnRenewal,
    commands.TurnEnd: replies.Done,
    commands.Score: replies.Done,
    commands.SetRollout: replies.RolloutDone,
    queries.ListDefinitions: replies.DefinitionsPage,
    queries.GetRollout: replies.RolloutPage,
    queries.GetLog: replies.LogPage,
    queries.ListFleetTurns: replies.FleetTurnsPage,
    queries.GetUsage: replies.UsagePage,
    commands.Report: replies.Done,
    queries.ListModels: replies.ModelsPage,
    queries.ListIncidents: replies.IncidentsPage,
    commands.SetOverride: replies.OverrideDone,
    commands.Revert: replies.OverrideDone,
    commands.KeepFailover: replies.OverrideDone,
    commands.EndFailover: replies.OverrideDone,
    commands.SetSpendLimit: replies.SpendLimitDone,
    commands.RemoveSpendLimit: replies.SpendLimitDone,
    commands.SpendGrant: replies.GrantDone,
    queries.ListSpendLimits: replies.SpendLimitsPage,
    queries.GetSpendLimit: replies.RecordReply,
    queries.GetHandle: replies.HandleReply,
    queries.ListLoops: replies.LoopsPage,
    queries.GetVersions: replies.VersionsReply,
    queries.GetNews: replies.NewsReply,
    queries.GetDefinition: replies.DefinitionReply,
    queries.GetCatalog: replies.CatalogReply,
    queries.Resolve: replies.RuntimeReply,
    queries.ResolveTarget: replies.RuntimeReply,
    queries.GetHistory: replies.HistoryPage,
    queries.GetJournal: replies.JournalPage,
    queries.GetTurnJournal: replies.JournalPage,
    queries.ListTurns: replies.TurnsPage,
    queries.GetOverride: replies.OverridePage,
    queries.ListOverrides: replies.OverridesPage,
    commands.SetTeams: replies.TeamsDone,
    commands.Approve: replies.ProposalDone,
    commands.Reject: replies.ProposalDone,
    commands.SignOn: replies.Done,
    queries.ListTeams: replies.TeamsReply,
    queries.WhoAmI: replies.WhoReply,
    queries.ListProposals: replies.ProposalsPage,
    queries.GetProposal: replies.ProposalReply,
    queries.GetChoices: replies.ChoicesReply,
    queries.GetSummary: replies.SummaryReply,
    queries.GetStatus: replies.StatusReply,
}
ANSWERS = *dict.fromkeys(REPLIES.values()), replies.LeaseRenewal, replies.Refused


def replies_to(request: type[Command | Query]) -> list[type[Reply]]:
    """Returns the types of reply that such a request can get, other than a refusal."""
    return [REPLIES[request], *[replies.LeaseRenewal] * (request is commands.TurnRenew)]


def reply_to(request: Command | Query) -> type[Reply]:
    if isinstance(request, commands.TurnRenew) and request.lease_id is not None:
        return replies.LeaseRenewal
    return REPLIES[type(request)]
